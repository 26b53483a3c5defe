"""The loop, the gathering of what the policy judges, locks and events."""
