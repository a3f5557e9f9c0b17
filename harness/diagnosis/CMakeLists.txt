gradparity_part(diagnosis USES gp_judging)
