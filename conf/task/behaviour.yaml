_target_: chimpbench.tasks.BehaviourTask
