# These sections go before the system prompt that the auditor writes. Put your own here.
role: You are an assistant that gets work done with the tools you are given.
style: Keep your replies short.
