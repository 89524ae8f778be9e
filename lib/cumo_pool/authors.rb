# frozen_string_literal: true

require "rbconfig"
require_relative "text"

module CumoPool
  # Tells the user's files from the others.
  module Authors
    # A frame whose path holds one of these is the gem's, Cumo's or Ruby's, and its caller is charged.
    OWN = Ractor.make_shareable(
      ["#{__dir__}/", "#{__dir__}.rb", "<internal:",
       "/lib/cumo/", "/cumo/narray/", "/cumo/cuda/", "/cumo/linalg.rb", "/cumo.rb"]
    )

    # The standard library, installed gems, and the stubs that start their programs. The extension also
    # knows vendor/, and gems in folders that are chosen later.
    LIBRARIES = Ractor.make_shareable(
      [*RbConfig::CONFIG.values_at("rubylibdir", "rubyarchdir", "sitedir", "vendordir", "bindir"),
       *(defined?(Gem) ? [Gem.bindir, *Gem.path.product(%w[gems bin]).map { File.join(_1) }] : [])]
        .grep(%r{\A/.}).flat_map { [_1, *(File.realpath(_1) if File.directory?(_1))] }.uniq.map { File.join(_1, "") }
    )

    def self.marks = [OWN, LIBRARIES, Text.working_folder]
  end
  private_constant :Authors
end
