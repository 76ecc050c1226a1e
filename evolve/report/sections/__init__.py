"""The sections and notices that views share."""
