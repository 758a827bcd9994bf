"""The training loop, the choice of execution mode, budgets and the divergence check."""
