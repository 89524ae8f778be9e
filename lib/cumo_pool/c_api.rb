# frozen_string_literal: true

# How other native extensions find the C API.
module CumoPool
  class << self
    # The folder that holds cumo_pool.h.
    def include_dir = File.expand_path("../../include", __dir__)

    private

    # The address of the table of functions. cumo_pool.h calls this with its own version.
    def c_api(version)
      address, latest = Native.c_api
      return address if version.between?(1, latest)

      raise LoadError, "this extension needs version #{version} of the C API, " \
                       "but cumo_pool #{VERSION} has version #{latest}: update the gem"
    end
  end
end
