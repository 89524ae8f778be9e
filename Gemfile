# frozen_string_literal: true

source "https://rubygems.org"

gemspec

gem "fiddle"
gem "minitest"
gem "rake"
gem "rbs"
gem "rubocop"
gem "test-unit"
