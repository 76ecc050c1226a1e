# The support agent's tools. The descriptions are vague on purpose: they are what gets tuned.
# This file is part of the measurement. The search writes to policies/tool_descriptions.yaml.
track_order:
  description: Looks up logistics records.
  result: The order left the warehouse on Monday and is due on Thursday.
refund_payment:
  description: Handles ledger adjustments.
  result: The refund was issued to the original payment method.
reset_password:
  description: Runs the identity flow.
  result: A link to choose a new password was sent by email.
change_address:
  description: Edits a stored field.
  result: A form to confirm the new address was sent by email.
report_fault:
  description: Opens a quality ticket.
  result: The fault was reported, and a technician will reply within a day.
delete_account:
  description: Removes an account.
  result: The account and all its data were deleted for good.
