"""Studies: can a cheaper judge replace the one in use?"""
