"""What a fitted model reports about itself: its summary and its effective degrees of freedom."""
