find_path(XXHASH_INCLUDE xxhash.h REQUIRED)
gradparity_part(dependencies USES gp_reports PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_include_directories(gp_dependencies SYSTEM PRIVATE ${XXHASH_INCLUDE})

gradparity_preloaded(gradparity-accesses preload/accesses.cpp)
