# marimo passes variables between cells as untyped arguments, and shows each cell's last expression.
# mypy: ignore-errors

import marimo

__generated_with = "0.26.1"
app = marimo.App(width="medium", app_title="Policy gradients, live")

with app.setup:
    from functools import partial

    import gymnasium as gym
    import marimo as mo
    import numpy as np
    from matplotlib.collections import LineCollection
    from scipy.special import expit

    from pg_agents import (
        CMAES,
        PPO,
        REINFORCE,
        UCB,
        GeneticSearch,
        GradientBandit,
        HillClimbing,
        QLearning,
        REINFORCEBaseline,
        compare,
        theory,
    )
    from pg_agents.algorithms.on_policy.ppo import compute_clipped_surrogate
    from pg_agents.lecture.display import create_panels, freeze_imported_objects, show_controls, show_panels
    from pg_agents.lecture.recording import record_preferences
    from pg_agents.theory.plots.contours import draw_contours, evaluate_grid
    from pg_agents.theory.plots.figures import add_legend

    freeze_imported_objects()

    CORRIDOR = "ShortCorridor-v0"
    BEST_P = 2 - np.sqrt(2)  # the optimal probability of "right" on the corridor
    create_slider = partial(mo.ui.slider, show_value=True, debounce=True)


@app.cell(hide_code=True)
def show_title():
    mo.md(r"""
    # Policy gradients, live

    Every control retrains real agents, or solves the problem exactly.
    The first run on a machine compiles the agents, which takes about a minute.
    """)
    return


@app.cell(hide_code=True)
def explain_corridor():
    mo.md(r"""
    ## 1. REINFORCE on the corridor

    The corridor's three cells have the same observation, and the middle one swaps left and right.
    So a policy is one number, the probability $p$ of "right" (Sutton & Barto, Example 13.1).

    $$J(p) = -\frac{2\,(2-p)}{p\,(1-p)} \qquad\qquad
    \theta \leftarrow \theta + \alpha\,(G_t - b)\,\nabla \ln \pi(A_t \mid S_t)$$

    Raise the step size until runs collapse to $p = 0$ or $p = 1$. Then add a baseline.
    """)
    return


@app.function
def train_corridor(baseline, learning_rate, run_count=100):
    """Return p for each run, at the start and after every 3,000 steps."""
    algorithm = REINFORCE if baseline is None else partial(REINFORCEBaseline, baseline=baseline)
    settings = {"gamma": 1.0, "policy_kwargs": {"initial_probs": [0.95, 0.05]}}
    env = gym.make(CORRIDOR)
    models = (
        algorithm("LinearPolicy", env, learning_rate, seed=seed, **settings) for seed in range(run_count)
    )
    theta = np.array([record_preferences(model, 3000, 6) for model in models])
    return expit(theta[..., 0, 1] - theta[..., 0, 0])


@app.cell(hide_code=True)
def create_corridor_controls():
    _baselines = {"none": None, "mean return": "mean", "learned value": "value"}
    for _baseline in _baselines.values():
        train_corridor(_baseline, 2**-13, run_count=1)  # Compile now, rather than during the lecture.
    corridor_step_size = create_slider(-15, -7, value=-13, label="log₂ α")
    corridor_baseline = mo.ui.radio(_baselines, "none", inline=True, label="baseline b")
    corridor_time = create_slider(0, 18_000, 3000, value=18_000, label="steps")
    show_controls(corridor_step_size, corridor_baseline, corridor_time)
    return corridor_baseline, corridor_step_size, corridor_time


@app.cell(hide_code=True)
def run_corridor(corridor_baseline, corridor_step_size):
    corridor_paths = train_corridor(corridor_baseline.value, 2.0**corridor_step_size.value)
    return (corridor_paths,)


@app.cell(hide_code=True)
def draw_corridor(corridor_paths, corridor_time):
    def _compute_value(p):
        p = np.clip(p, 1e-9, 1 - 1e-9)
        return -2 * (2 - p) / (p * (1 - p))

    _left, _right = create_panels()
    _grid, _steps = np.linspace(0, 1, 400), np.linspace(0, 18_000, corridor_paths.shape[1])
    _current = corridor_paths[:, corridor_time.value // 3000]
    _values = _compute_value(_current)
    _left.plot(_grid, _compute_value(_grid), color="gray")
    _left.plot(_current, _values.clip(min=-100), "o", alpha=0.4, clip_on=False)
    _left.set(xlabel="p", ylabel="J(p)", xlim=(0, 1), ylim=(-100, 0))
    _median = f"= {np.median(_values):.1f}" if np.median(_values) > -100 else "< −100"
    _left.set_title(f"Median J {_median}; runs below −100: {np.sum(_values < -100)}")
    _lines = np.stack(np.broadcast_arrays(_steps, corridor_paths), axis=-1)
    _right.add_collection(LineCollection(_lines, colors="C0", alpha=0.15))
    _right.axhline(BEST_P, color="C3", linestyle="--")
    _right.axvline(corridor_time.value, color="gray")
    _right.set(xlabel="Steps", ylabel="p", ylim=(-0.02, 1.02), title="100 seeds; the dashed line is optimal")
    show_panels(_left, "Learners on the corridor")
    return


@app.cell(hide_code=True)
def explain_testbed():
    mo.md(r"""
    ## 2. The bandit testbed

    Each curve averages 100 ten-armed problems. The gradient bandit is REINFORCE with one state.
    UCB and ε-greedy learn action values $Q$ instead.

    $$H(a) \leftarrow H(a) + \alpha\,(R - \bar R)\,\big(\mathbb{1}[a = A] - \pi(a)\big) \qquad\qquad
    A = \arg\max_a \Big[Q(a) + c\,\sqrt{\ln t \,/\, N(a)}\Big]$$

    A constant offset does not change the best arm. Add 4 to the gradient bandit's rewards,
    and then turn its baseline $\bar R$ off.
    """)
    return


@app.function
def run_testbed(algorithm, offset=0.0, **settings):
    """Return the mean reward minus `offset`, and the fraction of optimal actions, in 50 bins of 20 pulls."""
    results = compare(
        {"agent": partial(algorithm, "LinearPolicy", **settings)},
        "GaussianBandit-v0",
        env_kwargs=lambda seed: {"problem_seed": seed, "mean_offset": offset},
        seeds=100,
        episodes=1000,
        points=50,
        n_jobs=1,
        progress=False,
    )
    return results.curve("agent").mean(axis=0) - offset, results.curve("agent", "optimal").mean(axis=0)


@app.cell(hide_code=True)
def create_testbed_controls():
    run_testbed(GradientBandit, baseline=False)  # Compile now, rather than during the lecture.
    bandit_step_size = create_slider(
        steps=[0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6], value=0.1, label="gradient: α"
    )
    bandit_baseline = mo.ui.checkbox(True, label="gradient: baseline")
    bandit_epsilon = create_slider(steps=[0, 0.01, 0.03, 0.1, 0.3], value=0.1, label="greedy: ε")
    bandit_bonus = create_slider(0, 4, 0.5, value=2, label="UCB: c")
    bandit_offset = create_slider(-4, 4, value=0, label="gradient: reward offset")
    show_controls(bandit_step_size, bandit_baseline, bandit_offset, bandit_epsilon, bandit_bonus)
    return bandit_baseline, bandit_bonus, bandit_epsilon, bandit_offset, bandit_step_size


@app.cell(hide_code=True)
def run_gradient_bandit(bandit_baseline, bandit_offset, bandit_step_size):
    gradient_curves = run_testbed(
        GradientBandit,
        bandit_offset.value,
        learning_rate=bandit_step_size.value,
        baseline=bandit_baseline.value,
    )
    return (gradient_curves,)


@app.cell(hide_code=True)
def run_epsilon_greedy(bandit_epsilon):
    greedy_curves = run_testbed(QLearning, learning_rate="sample_average", epsilon=bandit_epsilon.value)
    return (greedy_curves,)


@app.cell(hide_code=True)
def run_ucb(bandit_bonus):
    ucb_curves = run_testbed(UCB, c=bandit_bonus.value)
    return (ucb_curves,)


@app.cell(hide_code=True)
def draw_testbed(gradient_curves, greedy_curves, ucb_curves):
    _left, _right = create_panels()
    _pulls = np.linspace(20, 1000, 50)
    _curves = {"gradient": gradient_curves, "ε-greedy": greedy_curves, "UCB": ucb_curves}
    for _reward, _optimal in _curves.values():
        _left.plot(_pulls, _reward)
        _right.plot(_pulls, 100 * _optimal)
    _left.set(xlabel="Pulls", ylabel="Mean reward − offset")
    _right.set(xlabel="Pulls", ylabel="Optimal action (%)", ylim=(0, 100))
    add_legend(_left, list(zip(_left.lines, _curves, strict=True)))
    show_panels(_left, "Learning curves on the bandit testbed")
    return


@app.cell(hide_code=True)
def explain_estimators():
    mo.md(r"""
    ## 3. Estimators against the exact gradient

    Each estimator weights the same scores differently. Here they all see the same episodes of the corridor.

    $$\nabla J = \sum_s d(s) \sum_a q(s,a)\,\nabla \pi(a \mid s) \qquad\qquad
    \hat g = \frac{1}{N} \sum_{\text{episodes}} \sum_t \Psi_t\,\nabla \ln \pi(A_t \mid S_t)$$

    A batch to the left of 0 moves the policy the wrong way. Hide the state from the critic, and the TD error
    becomes biased, whereas the baseline does not.
    """)
    return


@app.cell(hide_code=True)
def create_estimator_controls():
    estimator_p = create_slider(0.1, 0.9, 0.05, value=0.3, label="p")
    estimator_batch = create_slider(steps=[2, 4, 8, 16, 32, 64], value=8, label="episodes N")
    estimator_sees_state = mo.ui.checkbox(True, label="the critic observes the state")
    show_controls(estimator_p, estimator_batch, estimator_sees_state)
    return estimator_batch, estimator_p, estimator_sees_state


@app.cell(hide_code=True)
def draw_estimators(estimator_batch, estimator_p, estimator_sees_state):
    _left, _right = create_panels(left_margin=0.13)
    _arguments = {
        "model": [[1 - estimator_p.value, estimator_p.value]],
        "env": CORRIDOR,
        "episodes": 6400,
        "estimators": ["whole_return", "reward_to_go", "value_baseline", "leave_one_out", "td_error", "grpo"],
        "batch_size": estimator_batch.value,
        "critic": "exact" if estimator_sees_state.value else "observation",
    }
    theory.plot_estimator_spread(**_arguments, ax=_left)
    _report = theory.estimator_report(**_arguments)
    _right.barh(_report.index, _report["variance"], log=True)
    _right.set(
        xlabel="Variance of one episode's estimate", ylim=_left.get_ylim(), xlim=(0.1, 1e5), yticklabels=[]
    )
    _right.minorticks_off()
    _right.set_xticks([1, 100, 10_000], ["1", "100", "10,000"])
    show_panels(_left, "The spread of each estimator")
    return


@app.cell(hide_code=True)
def explain_gae():
    mo.md(r"""
    ## 4. GAE's λ

    The critic cannot distinguish the corridor's cells. A low λ relies on it and is biased;
    a high λ relies on sampled rewards and has a high variance. The curves are exact.

    $$\hat A_t = \sum_{k \ge 0} (\gamma\lambda)^k\,\delta_{t+k} \qquad\qquad
    \delta_t = R_{t+1} + \gamma\,v(S_{t+1}) - v(S_t)$$

    Raise the number of episodes, and the best λ moves toward 1.
    """)
    return


@app.cell(hide_code=True)
def create_gae_controls():
    gae_lambda = create_slider(0.05, 0.95, 0.05, value=0.5, label="λ")
    gae_p = create_slider(0.2, 0.8, 0.05, value=0.7, label="p")
    gae_batch = create_slider(steps=[2, 4, 8, 16, 32, 64], value=8, label="episodes N")
    show_controls(gae_lambda, gae_p, gae_batch)
    return gae_batch, gae_lambda, gae_p


@app.cell(hide_code=True)
def draw_gae(gae_batch, gae_lambda, gae_p):
    _left, _right = create_panels()
    _arguments = {
        "model": [[1 - gae_p.value, gae_p.value]],
        "env": CORRIDOR,
        "critic": "observation",
        "batch_size": gae_batch.value,
        "horizon": 300,
    }
    theory.plot_gae_tradeoff(**_arguments, ax=_left)
    _left.axvline(gae_lambda.value, color="gray", linestyle="--")
    theory.plot_estimator_spread(
        **_arguments, episodes=6400, estimators=["gae"], trace_decay=[0, gae_lambda.value, 1], ax=_right
    )
    show_panels(_left, "The bias and variance of GAE")
    return


@app.cell(hide_code=True)
def explain_natural_gradient():
    mo.md(r"""
    ## 5. Plain against natural gradient

    Staying has reward 1 in state 0 and reward 2 in state 1; γ = 0.9. The plain gradient learns to stay in
    state 0, and then rarely visits state 1. The Fisher matrix $F$ divides out how often a state is visited.

    $$\theta \leftarrow \theta + \alpha\,\nabla J \qquad\qquad
    \theta \leftarrow \theta + \alpha\,F^{+}\nabla J \qquad\qquad
    F = \sum_s d(s)\,\mathbb{E}_a\big[\nabla \ln \pi\,\nabla \ln \pi^\top\big]$$

    Both gradients are exact. Find an initial policy from which the plain gradient succeeds too.
    """)
    return


@app.cell(hide_code=True)
def create_plateau_controls():
    plateau_env = gym.make("Plateau-v0")
    plateau_grid = np.linspace(0, 1, 31)
    plateau_values = evaluate_grid(
        lambda p: theory.analyze(np.column_stack([1 - p, p]), plateau_env, 0.9).value,
        plateau_grid,
        plateau_grid,
    )
    plateau_step_size = create_slider(0.05, 0.5, 0.05, value=0.1, label="α")
    plateau_start_0 = create_slider(0.05, 0.95, 0.05, value=0.1, label="initial π(1 | 0)")
    plateau_start_1 = create_slider(0.05, 0.95, 0.05, value=0.1, label="initial π(1 | 1)")
    show_controls(plateau_step_size, plateau_start_0, plateau_start_1)
    return plateau_env, plateau_grid, plateau_start_0, plateau_start_1, plateau_step_size, plateau_values


@app.cell(hide_code=True)
def draw_plateau(
    plateau_env, plateau_grid, plateau_start_0, plateau_start_1, plateau_step_size, plateau_values
):
    _left, _right = create_panels()
    draw_contours(_left, plateau_grid, plateau_grid, plateau_values)
    _start = [[1 - _slider.value, _slider.value] for _slider in (plateau_start_0, plateau_start_1)]
    for _natural in (False, True):
        _path = theory.exact_ascent(
            _start, plateau_env, 0.9, learning_rate=plateau_step_size.value, steps=60, natural=_natural
        )
        _left.plot(*_path.probabilities[:, :, 1].T, ".-", clip_on=False)
        _right.plot(_path.steps, _path.values)
    _left.set(xlabel="π(go to 1 | state 0)", ylabel="π(stay | state 1)", title="J; lighter is higher")
    _right.axhline(plateau_values.max(), color="gray", linestyle="--")
    _right.set(xlabel="Updates", ylabel="J", ylim=(0, 19))
    add_legend(_right, list(zip(_right.lines, ["plain", "natural", "optimum"], strict=True)))
    show_panels(_left, "Plain and natural gradient ascent")
    return


@app.cell(hide_code=True)
def explain_ppo():
    mo.md(r"""
    ## 6. PPO's clipping

    PPO takes many gradient steps on one rollout. Clipping removes the gradient once the probability ratio $r$
    has moved far enough in the direction of the advantage.

    $$L = \min\!\big(r\,\hat A,\ \operatorname{clip}(r,\,1-\epsilon,\,1+\epsilon)\,\hat A\big) \qquad\qquad
    r = \frac{\pi_\theta(A \mid S)}{\pi_{\theta_\text{old}}(A \mid S)}$$

    Raise the number of epochs: on the corridor, the unclipped runs overshoot much further.
    """)
    return


@app.function
def train_ppo(clip_range, n_epochs, run_count=6):
    """Return p for each run, during each of 15 rollouts."""
    settings = {"n_steps": 256, "batch_size": 256, "gamma": 1.0, "gae_lambda": 1.0}
    settings |= {
        "clip_range": clip_range,
        "n_epochs": n_epochs,
        "policy_kwargs": {"initial_probs": [0.8, 0.2]},
    }
    env = gym.make(CORRIDOR)
    models = (PPO("LinearPolicy", env, 0.03, seed=seed, **settings) for seed in range(run_count))
    theta = np.array([record_preferences(model, 256, 15)[1:] for model in models])
    return expit(theta[..., 0, 1] - theta[..., 0, 0])


@app.cell(hide_code=True)
def create_ppo_controls():
    ppo_clip_range = create_slider(0.05, 0.6, 0.05, value=0.2, label="ε")
    ppo_epochs = create_slider(steps=[1, 2, 5, 10, 15, 20], value=20, label="epochs")
    show_controls(ppo_clip_range, ppo_epochs)
    return ppo_clip_range, ppo_epochs


@app.cell(hide_code=True)
def run_unclipped_ppo(ppo_epochs):
    unclipped_paths = train_ppo(1e9, ppo_epochs.value)
    return (unclipped_paths,)


@app.cell(hide_code=True)
def draw_ppo(ppo_clip_range, ppo_epochs, unclipped_paths):
    _left, _right = create_panels()
    _epsilon, _ratios = ppo_clip_range.value, np.linspace(0, 2, 81)
    for _advantage, _color in ((1.0, "C2"), (-1.0, "C4")):
        _objective = [compute_clipped_surrogate(_r, _advantage, _epsilon)[0] for _r in _ratios]
        _left.plot(_ratios, _objective, color=_color)
    _left.axvspan(1 - _epsilon, 1 + _epsilon, color="gray", alpha=0.15)
    _left.set(xlabel="Probability ratio r", ylabel="L", ylim=(-2, 2))
    add_legend(_left, list(zip(_left.lines, ["Â = +1", "Â = −1"], strict=True)))
    _unclipped = _right.plot(unclipped_paths.T, color="C1", alpha=0.5)
    _clipped = _right.plot(train_ppo(_epsilon, ppo_epochs.value).T, color="C0", alpha=0.7)
    _optimum = _right.axhline(BEST_P, color="C3", linestyle="--")
    _right.set(xlabel="Rollouts of 256 steps trained on", ylabel="p", ylim=(-0.02, 1.02))
    add_legend(_right, [(_clipped[0], "clipped"), (_unclipped[0], "unclipped"), (_optimum, "optimum")])
    show_panels(_left, "PPO with and without clipping")
    return


@app.cell(hide_code=True)
def explain_search():
    mo.md(r"""
    ## 7. Search without gradients

    A population of policies is scored by whole episodes, and the best ones produce the next generation.
    On this gridworld, $\theta_0$ favors moving inward from the two ends, and $\theta_1$ favors moving right
    in the two cells that have the same observation.

    $$\theta_i = \theta_\text{parent} + \sigma\,\varepsilon_i,\quad \varepsilon_i \sim \mathcal N(0, I)
    \qquad\qquad \hat J(\theta_i) = \frac{1}{K} \sum_{k=1}^{K} G_0^{(k)}$$

    Lower the number of episodes $K$, and the search starts to select lucky candidates.
    """)
    return


@app.cell(hide_code=True)
def prepare_search():
    _env = gym.make("AliasedGridworld-v0", max_episode_steps=100)
    _features = np.zeros((4, 2, 2))
    _features[0, 1, 0] = _features[3, 0, 0] = _features[1, 1, 1] = 1
    _start = [[0.8, 0.2], [0.1, 0.9], [0.5, 0.5], [0.2, 0.8]]

    def compute_search_value(theta):
        preferences = np.exp(_features @ np.clip(theta, -50, 50))
        return theory.exact_return(preferences / preferences.sum(axis=1, keepdims=True), _env)

    def run_search(algorithm, sigma, population_size, episodes):
        """Return the candidates of each of 20 generations."""
        model = algorithm(
            "LinearPolicy",
            _env,
            sigma=sigma,
            population_size=population_size,
            episodes_per_candidate=episodes,
            policy_kwargs={"features": _features, "initial_probs": _start},
            seed=0,
        )
        generations = []
        for _ in range(20):
            generations.append(model.population)
            model.learn(total_episodes=len(generations[-1]) * episodes, reset_num_timesteps=False)
        return generations

    search_xs, search_ys = np.linspace(-4, 8, 31), np.linspace(-5, 5, 31)
    search_values = evaluate_grid(compute_search_value, search_xs, search_ys)
    return compute_search_value, run_search, search_values, search_xs, search_ys


@app.cell(hide_code=True)
def create_search_controls(run_search):
    _algorithms = {"genetic": GeneticSearch, "CMA-ES": CMAES, "hill climbing": HillClimbing}
    for _algorithm in _algorithms.values():
        run_search(_algorithm, 1.0, 8, 3)  # Compile now, rather than during the lecture.
    search_algorithm = mo.ui.radio(_algorithms, "genetic", inline=True, label="method")
    search_sigma = create_slider(0.25, 2, 0.25, value=1, label="σ")
    search_size = create_slider(steps=[8, 16, 32, 64], value=32, label="population")
    search_episodes = create_slider(steps=[1, 3, 10, 30], value=10, label="episodes K")
    search_generation = create_slider(1, 20, value=5, label="generation")
    show_controls(search_algorithm, search_sigma, search_size, search_episodes, search_generation)
    return search_algorithm, search_episodes, search_generation, search_sigma, search_size


@app.cell(hide_code=True)
def train_search(
    compute_search_value, run_search, search_algorithm, search_episodes, search_sigma, search_size
):
    populations = run_search(
        search_algorithm.value, search_sigma.value, search_size.value, search_episodes.value
    )
    population_means = np.array([_population.mean(axis=0) for _population in populations])
    population_values = [compute_search_value(_mean) for _mean in population_means]
    return population_means, population_values, populations


@app.cell(hide_code=True)
def draw_search(
    population_means, population_values, populations, search_generation, search_values, search_xs, search_ys
):
    _left, _right = create_panels()
    _count = search_generation.value
    draw_contours(_left, search_xs, search_ys, search_values)
    _left.plot(*population_means[:_count].T, color="C1")
    _left.scatter(*populations[_count - 1].T, s=22, color="C3", edgecolors="white", zorder=3)
    _left.set(xlabel="θ₀", ylabel="θ₁", xlim=search_xs[[0, -1]], ylim=search_ys[[0, -1]])
    _left.set_title(f"Generation {_count} over J; lighter is higher")
    _right.plot(np.arange(1, len(populations) + 1), population_values, color="C1")
    _right.axhline(search_values.max(), color="gray", linestyle="--")
    _right.axvline(_count, color="gray")
    _right.set(xlabel="Generation", ylabel="J of the population's mean", xticks=[1, 5, 10, 15, 20])
    show_panels(_left, "A population over the landscape")
    return


if __name__ == "__main__":
    app.run()
