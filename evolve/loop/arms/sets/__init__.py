"""The `gate` arm under `keep: sets`: screen with most of the budget, then prove a set at once.

Ten changes that add a little each need about a hundredth of the rollouts to prove together that
any one needs alone. What is here spends the budget well or badly, but makes no KEEP less valid.
"""
