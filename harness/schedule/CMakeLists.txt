find_path(CEREAL_INCLUDE cereal/cereal.hpp REQUIRED)
gradparity_part(schedule USES gp_judging gp_dependencies PRIVATE gp_diagnosis)
target_include_directories(gp_schedule SYSTEM PRIVATE ${CEREAL_INCLUDE})
