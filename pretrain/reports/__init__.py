"""What people read: terminal output, plots and the model card."""
