gradparity_part(command USES gp_schedule PRIVATE gp_diagnosis)
gradparity_preloaded(gradparity-journal preload/environment.cpp preload/journal.cpp)
