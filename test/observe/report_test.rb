# frozen_string_literal: true

require_relative "../test_helper"
require_relative "browser"
require_relative "leak_report"

class ReportTest < CumoPoolTest
  include CommandLine

  MARKUP = "<img src=x onerror=console.error(1)><!--<script>{{scripts}}\\0 é"
  COLOURS = "(c => new Set(new Uint32Array(c.getContext('2d').getImageData(0, 0, c.width, c.height).data.buffer)).size)"
  # The parts of paths that lie on two lines, though they would fit on one.
  BROKEN_WORDS = "[...document.querySelectorAll('code span')].filter(e => { const r = new Range(); " \
                 "r.selectNodeContents(e); return e.textContent.length < 30 && r.getClientRects().length > 1 })" \
                 ".map(e => e.textContent)"

  def report(file, *options)
    result = cumo_pool("report", file, "-o", "out.html", *options)
    assert_includes result.stderr, "Wrote out.html"
  end

  def in_browser(&)
    skip "chromedriver is not installed" unless Browser.available?

    Browser.open(&)
  end

  def assert_sound(browser)
    assert_empty browser.console
    assert_equal 0, browser.evaluate("performance.getEntriesByType('resource').length + document.images.length")
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), "the page scrolls sideways"
  end

  def test_a_long_and_fragmented_trace_gives_a_small_page_that_keeps_its_peak
    blocks = (1..120_000).map { [:allocate, _1, 200 * KIB] }
    write("t.csv", log(*blocks.first(60_000)) + log(*blocks.drop(60_000)) + log([:free, 1, 0]))
    report("t.csv")
    data = page_data("out.html")
    assert_equal 120_000 * 200 * KIB, data["timeline"].map { _1[2] }.max
    assert_predicate data.dig("map", "omitted_segments"), :positive?
    assert_operator File.size(path("out.html")), :<, 5_000_000
  end

  def test_the_page_of_a_run_draws_wide_and_narrow
    write("#{MARKUP}.rb", LeakReport::PROGRAM)
    cumo_pool("run", "--report", "out.html", "#{MARKUP}.rb", "</script>", cumo: true)
    in_browser do |browser|
      [[1200, "light"], [360, "dark"]].each do |width, scheme|
        browser.visit(path("out.html"), width:, scheme:)
        assert_equal "#{MARKUP}.rb </script>", browser.text("h1")
        assert_equal "#{MARKUP}.rb:#{LeakReport::LEAK_LINE}", browser.text("#lines code")
        assert_equal "15 MiB", browser.text("#lines td")
        ["#timeline canvas", "#map"].each do |canvas|
          assert_operator browser.evaluate("#{COLOURS}(document.querySelector('#{canvas}'))"), :>, 4
        end
        browser.evaluate("document.querySelector('#axis [value=events]').click()")
        browser.point_at("#timeline .u-over", 0.5, 0.5)
        assert_match(/\AEvent\d+Reserved[\d.]+ MiBUsed[\d.]+ .?i?B\z/, browser.text("#timeline .u-legend"))
        assert_sound browser
      end
    end
  end

  def test_a_leak_among_many_lines_is_on_the_first_screen_and_opens_to_its_stacks
    FileUtils.mkdir_p(path("vendor/a_library_with_a_long_name/lib/functions"))
    write("vendor/a_library_with_a_long_name/lib/functions/#{MARKUP}.rb", "def make = CumoPool.allocate(1 << 20)")
    write("app.rb", <<~RUBY)
      load Dir["vendor/**/*.rb"].first
      $weights = [#{Array.new(44, "CumoPool.allocate(1 << 16)").join(",\n")}]
      $kept = {}
      100.times { $kept[_1] = make }
      raise "one\\n  <b>two</b>"
    RUBY
    cumo_pool("run", "--report", "out.html", "app.rb")
    in_browser do |browser|
      [1200, 360].each do |width|
        browser.visit(path("out.html"), width:)
        assert_first_screen browser
        assert_equal 100, browser.evaluate("segments.flatMap(it => it.spans).filter(it => it.rank === 0).length")
        shown = -> { browser.evaluate("[...document.querySelectorAll('.line')].filter(e => e.offsetHeight).length") }
        assert_equal 8, shown.call
        browser.evaluate("['#lines-fold', '#lines button'].forEach(s => document.querySelector(s).click())")
        assert_equal 45, shown.call
        assert_match(/libraries by.*#{Regexp.escape(MARKUP)}\.rb:1.*Stack: 100 MiB.*app\.rb:47/,
                     browser.text(".stacks"))
        assert_empty browser.evaluate(BROKEN_WORDS)
        assert_sound browser
      end
    end
  end

  def assert_first_screen(browser)
    assert_match(/\A\$kept keeps growing, .* from app\.rb:47/, browser.text("#verdict"))
    assert_operator browser.evaluate("document.querySelector('#growth').getBoundingClientRect().bottom"), :<, 600
    assert_operator browser.evaluate("#{COLOURS}(document.querySelector('#growth canvas'))"), :>, 4
    assert_match(/\Aapp\.rb:47 100 MiB.*other lines 2\.5 MiB\z/, browser.text("#growth-key"))
    assert_match(/one\n  <b>two/, browser.evaluate("document.querySelector('.alarm').innerText"))
    assert_match(/\A\$kept → Hash → 100 × Buffer/, browser.text("#holders"))
  end

  def test_a_dash_sends_the_page_to_standard_output
    result = cumo_pool("report", write("t.csv", HEADER), "-o", "-")
    assert_equal [["t.csv"], ""], [Dir.children(folder), result.stderr]
    assert_match(%r{\A<!DOCTYPE html>.*</html>\n\z}m, result.stdout.b)
  end

  def test_the_page_of_a_trace_that_does_not_fit
    write("t.csv", log([:free, 9, 1], [:allocate, 1, 8 * MIB], [:allocate, 2, 8 * MIB]))
    report("t.csv", "--limit", "10MiB")
    in_browser do |browser|
      browser.visit(path("out.html"), width: 1200)
      assert_match(/\ADoes not fit in 10 MiB.*Skipped 1 free/, browser.text("#notices"))
      browser.point_at("#map", 0.5, 0.05)
      assert_equal "1 block, 8 MiB · in a segment of 8 MiB that is 100% used", browser.text("#map-readout")
      browser.resize(360, 800)
      assert_sound browser
    end
  end

  def test_the_page_of_an_empty_trace
    report(write("t.csv", HEADER))
    in_browser do |browser|
      browser.visit(path("out.html"), width: 800)
      assert_equal "0 B", browser.text(".figure")
      assert_sound browser
    end
  end
end
