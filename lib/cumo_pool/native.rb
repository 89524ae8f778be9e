# frozen_string_literal: true

# In a checkout, and in most installs, the library is beside this file. RubyGems may also keep it in
# a folder of its own, which is on the load path.
library = "#{RUBY_VERSION[/\A\d+\.\d+/]}/cumo_pool.so"
if File.exist?(File.join(__dir__, library))
  require_relative library
elsif $LOAD_PATH.resolve_feature_path("cumo_pool/#{library}")
  require "cumo_pool/#{library}"
else
  raise LoadError, "cumo_pool has not been built for Ruby #{RUBY_VERSION}: " \
                   "install the gem again, or run `rake compile` in its checkout"
end

module CumoPool
  private_constant :Native
end
