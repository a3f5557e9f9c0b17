gradparity_part(reports USES gp_cases PRIVATE nlohmann_json::nlohmann_json)
