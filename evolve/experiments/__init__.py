"""What a run can find out. Each experiment applies events, gives orders and decides."""
