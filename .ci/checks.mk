# The checks of .ci/run, and what each has to wait for. The longest chains come first.
# Each Ruby's library is compiled once, for the prebuilt gem, and every test runs on that one.

SHELL := bash
unexport MAKEFLAGS MFLAGS MAKELEVEL RUBY

export CUMO_POOL_PREBUILT := 1
export CARGO_TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
export CARGO_INCREMENTAL := 0
export CARGO_PROFILE_DEV_DEBUG := 0

# cargo test has no time limit of its own, so a deadlock would hold CI for ever.
check = @printf '\n== %s\n' $@; TIMEFORMAT='== $@ took %0R s'; time timeout --verbose 3000 env

# None of these is a file, though test/ is a folder.
CHECKS := install arm test test-3.4 test-4.0 lint model faults valgrind soak signatures demo
.PHONY: all packages compile $(CHECKS)
all: $(CHECKS)

packages:
	$(check) DEBIAN_FRONTEND=noninteractive sh -c 'apt-get update -qq && apt-get install -qq -y \
	  --no-install-recommends binutils bundler chromium chromium-driver git rubocop valgrind \
	  gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user >/dev/null'

# A contributor's own build. Unoptimised, it leaves the crates that the install check needs.
compile:
	$(check) CUMO_POOL_PREBUILT=0 CARGO_BUILD_BUILD_DIR='$(CARGO_TARGET_DIR)/all-rubies' \
	  CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off rake compile

# They share one build folder, so they take turns.
library-3.1: compile
library-3.4: library-3.1
library-4.0: library-3.4
library-3.2: library-4.0
library-3.3: library-3.2
library-%:
	$(check) CUMO_POOL_PREBUILT=0 rake package:$*

install: library-3.3 packages
	$(check) rake test:install

arm: packages
	$(check) rake test:arm

test: library-3.1 packages
	$(check) bin/test

test-3.4 test-4.0: test-%: library-% packages
	$(check) PATH="$(CARGO_TARGET_DIR)/tools/ruby-$*/bin:$$PATH" sh -c 'ruby -v | grep "^ruby $*" && rake test'

lint: packages
	$(check) rake lint

model:
	$(check) rake test:model

faults valgrind signatures: library-3.1 packages
	$(check) rake test:$@

soak: library-3.1
	$(check) rake soak OPERATIONS=2000000

demo: library-3.1
	$(check) bin/demo
