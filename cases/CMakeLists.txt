gradparity_part(cases USES fmt::fmt)
