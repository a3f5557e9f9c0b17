gradparity_part(port USES gp_engine)
