# frozen_string_literal: true

module CumoPool
  # A process and its children inherit one variable that names a file, and must not all write to it.
  module Family
    module_function

    # Absolute, because the program may change directory. As bytes, which join in any locale.
    def path(variable)
      setting = ENV.fetch(variable, "").b
      return if setting.empty?

      File.absolute_path?(setting) ? setting : File.absolute_path(setting, Dir.pwd.b)
    end

    # Whether an ancestor has claimed +path+ in the variable +owner+. If not, this process does.
    def child?(owner, path)
      pid, owned = ENV.fetch(owner, "").b.split(":", 2)
      child = owned == path && pid != Process.pid.to_s
      ENV[owner] = "#{Process.pid}:#{path}" unless child
      child
    end

    # page.html becomes page.1234.html.
    def own_name(path) = Native.own_name(path)
  end
  private_constant :Family
end
