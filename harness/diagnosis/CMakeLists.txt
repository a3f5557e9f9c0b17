gradparity_part(diagnosis USES gp_judging)
gradparity_embed(gp_diagnosis python_templates.h gradparity::templates *.py.in)
