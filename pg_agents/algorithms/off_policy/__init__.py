"""Methods that learn from a replay buffer: DQN, DDPG, TD3 and SAC."""
