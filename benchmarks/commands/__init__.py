"""Every command, public function and bundle runner, on a small input and a large one."""
