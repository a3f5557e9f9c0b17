find_package(pugixml REQUIRED)
gradparity_part(reports USES gp_cases PRIVATE nlohmann_json::nlohmann_json pugixml::pugixml)
gradparity_embed(gp_reports page_assets.h gradparity::html::assets page/*)
