"""The strategies of a run. Each reads an `ArmState` and says what happens next. No I/O."""
