"""Configuration, workspace management and sharded execution of the stages."""
