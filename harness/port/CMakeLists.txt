gradparity_part(port USES gp_judging)
