//! One running instance of a stage: its channels and its actor.
