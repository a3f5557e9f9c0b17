gradparity_part(judging USES gp_recording)
