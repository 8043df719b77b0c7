"""What users register: models, prompts, rubrics, adapters, datasets and benchmarks."""
