"""Studies: may this decision go to a cheaper judge?"""
