"""Plans under random faults for a long time; see docs/soak.md."""
