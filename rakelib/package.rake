# frozen_string_literal: true

require_relative "support/package"

package = Build::Package

namespace :package do
  package::RUBIES.each do |version|
    task(version) { package.compile(version) unless Build::Extension.prebuilt? }
  end
end

desc "Build the source gem and the prebuilt #{package::PLATFORM} gem into pkg/ (needs micromamba)"
task(package: package::RUBIES.map { "package:#{_1}" }) { package.write }
