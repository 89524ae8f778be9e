# frozen_string_literal: true

require "mkmf"
require "cumo_pool"

$INCFLAGS << " -I#{CumoPool.include_dir.quote}" # rubocop:disable Style/GlobalVars
create_makefile("samples")
