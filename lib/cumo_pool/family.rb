# frozen_string_literal: true

module CumoPool
  # A process and its children inherit one variable that names a file, and must not all write to it.
  module Family
    module_function

    # Yields the path in +variable+, if it is set, and whether an ancestor has claimed it in +owner+. Else we do.
    def claim(variable, owner)
      setting = ENV.fetch(variable, "").b
      return if setting.empty?

      # Absolute, because the program may change directory. As bytes, which join in any locale.
      path = File.absolute_path?(setting) ? setting : File.absolute_path(setting, Dir.pwd.b)
      pid, owned = ENV.fetch(owner, "").b.split(":", 2)
      child = owned == path && pid != Process.pid.to_s
      ENV[owner] = "#{Process.pid}:#{path}" unless child
      yield path, child
    end

    # page.html becomes page.1234.html.
    def own_name(path) = "#{path.delete_suffix(File.extname(path))}.#{Process.pid}#{File.extname(path)}"

    # Calls the block in each forked child, with whether that is a daemon, which takes its parent's place.
    def after_fork(&block)
      Process.singleton_class.prepend(Module.new do
        define_method(:_fork) { super().tap { block.call(false) if _1.zero? } }
        define_method(:daemon) { |*arguments| super(*arguments).tap { block.call(true) } }
      end)
    end
  end
  private_constant :Family
end
