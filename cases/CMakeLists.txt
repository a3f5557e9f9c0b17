gradparity_part(cases USES fmt::fmt nlohmann_json::nlohmann_json)
