"""What the operator writes: the contract, the rubric, the seeds and the policy."""
