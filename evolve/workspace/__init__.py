"""What the user writes: the contract, the rubric, the seeds and the policy."""
