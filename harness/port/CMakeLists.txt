include(${PROJECT_SOURCE_DIR}/cmake/re2.cmake)
gradparity_part(port USES gp_judging PRIVATE gp_diagnosis re2::re2)
