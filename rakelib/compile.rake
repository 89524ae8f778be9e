# frozen_string_literal: true

require "rake/clean"
require_relative "support/extension"

CLEAN.include("tmp")
CLOBBER.include("target", "pkg", "lib/cumo_pool/*/cumo_pool.so", "*.gem")

desc "Build the extension into lib/ (CUMO_POOL_PREBUILT=1 keeps the one that is there)"
task(:compile) { Build::Extension.compile unless Build::Extension.prebuilt? }
