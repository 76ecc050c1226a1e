"""What every layer shares: errors, files, masking of secrets, money, the audit protocol."""
