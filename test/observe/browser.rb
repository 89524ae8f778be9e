# frozen_string_literal: true

require "json"
require "net/http"
require "tmpdir"

# Headless Chromium, driven over WebDriver on the loopback interface. It opens local files only.
class Browser
  FLAGS = %w[--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking
             --disable-component-update --disable-sync --disable-dev-shm-usage].freeze

  def self.available?
    ENV.fetch("PATH").split(":").any? { File.executable?(File.join(_1, "chromedriver")) }
  end

  def self.open
    IO.popen(%w[chromedriver --port=0], err: File::NULL) do |driver|
      port = driver.each_line.lazy.filter_map { _1[/successfully on port (\d+)/, 1] }.first
      browser = new(Integer(port))
      yield browser
    ensure
      browser&.close
      Process.kill("TERM", driver.pid)
    end
  end

  def initialize(port)
    @http = Net::HTTP.new("127.0.0.1", port, nil)
    @session = ""
    capabilities = { "goog:chromeOptions" => { args: FLAGS }, "goog:loggingPrefs" => { browser: "ALL" } }
    @session = "/#{post("", capabilities: { alwaysMatch: capabilities }).fetch("sessionId")}"
  end

  def visit(path, width:, scheme: "light")
    resize(width, 900)
    devtools("Emulation.setEmulatedMedia", features: [{ name: "prefers-color-scheme", value: scheme }])
    post("/url", url: "file://#{path}")
  end

  def resize(width, height)
    devtools("Emulation.setDeviceMetricsOverride", width:, height:, deviceScaleFactor: 1, mobile: false)
  end

  # Evaluates after the next frame is drawn.
  def evaluate(expression)
    post("/execute/async", script: "requestAnimationFrame(() => arguments[0](#{expression}))", args: [])
  end

  # +across+ and +down+ are shares of the element's width and height.
  def point_at(selector, across, down)
    x, y = evaluate("(e => { e.scrollIntoView({ block: 'center' }); const r = e.getBoundingClientRect(); " \
                    "return [r.x + r.width * #{across}, r.y + r.height * #{down}] })" \
                    "(document.querySelector('#{selector}'))")
    devtools("Input.dispatchMouseEvent", type: "mouseMoved", x:, y:)
  end

  def text(selector)
    evaluate("document.querySelector(#{selector.to_json})?.textContent")
  end

  def console
    post("/se/log", type: "browser").map { _1["message"] }
  end

  def screenshot(path)
    resize(*evaluate("[innerWidth, document.body.scrollHeight]"))
    File.binwrite(path, devtools("Page.captureScreenshot").fetch("data").unpack1("m"))
  end

  def close
    @http.delete("/session#{@session}")
  end

  private

  def devtools(command, **parameters)
    post("/goog/cdp/execute", cmd: command, params: parameters)
  end

  def post(path, **body)
    response = @http.post("/session#{@session}#{path}", body.to_json, "Content-Type" => "application/json")
    value = JSON.parse(response.body).fetch("value")
    raise "WebDriver #{path}: #{value["message"]}" unless response.is_a?(Net::HTTPSuccess)

    value
  end
end
