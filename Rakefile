# frozen_string_literal: true

# Rake loads the tasks from rakelib/*.rake; `rake -T` lists them.
task default: :test
