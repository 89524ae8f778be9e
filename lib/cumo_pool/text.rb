# frozen_string_literal: true

module CumoPool
  # Numbers and tables for people to read.
  module Text
    module_function

    def bytes(number) = Native.format_bytes(number)

    def count(number, noun = nil)
      digits = number.to_s.gsub(/\B(?=(\d{3})+\z)/, ",")
      noun ? "#{digits} #{noun}#{"s" unless number == 1}" : digits
    end

    def duration(seconds)
      seconds < 1 ? format("%.1f ms", seconds * 1000) : format("%.2f s", seconds)
    end

    # Valid UTF-8 with its control characters escaped, whatever the encoding of a file name or a label.
    # With +lines+, it keeps its line breaks.
    def printable(text, lines: false)
      utf8 = text.dup.force_encoding(Encoding::UTF_8)
      utf8 = text.encode(Encoding::UTF_8, invalid: :replace, undef: :replace).scrub unless utf8.valid_encoding?
      utf8.gsub(lines ? /[[:cntrl:]&&[^\n]]/ : /[[:cntrl:]]/) { _1.dump[1...-1] }
    end

    # Writes to standard error, after what the program has printed. It never raises for a closed stream.
    def say(text)
      $stdout.flush unless $stdout.is_a?(IO) && $stdout.closed?
      $stderr.write(text)
    rescue IOError, SystemCallError
      nil
    end

    def warning(text) = say("cumo_pool: #{printable(text)}\n")

    # The command line of this process.
    def command = [Process.argv0, *(ARGV if Ractor.current == Ractor.main)].map { printable(_1) }.join(" ")

    # Empty if it has been removed.
    def working_folder
      File.join(File.realpath("."), "")
    rescue SystemCallError
      ""
    end

    # Printable, and without the working folder if it lies inside it.
    def relative(path) = printable(path).delete_prefix(printable(working_folder))

    # Lines up the cells: to the right in the columns that +right+ lists, else to the left.
    def table(rows, right: [], indent: "")
      widths = rows.transpose.map { |column| column.map(&:size).max }
      rows.map do |row|
        cells = row.each_with_index.map { |cell, i| right.include?(i) ? cell.rjust(widths[i]) : cell.ljust(widths[i]) }
        "#{indent}#{cells.join("  ").rstrip}\n"
      end.join
    end
  end
  private_constant :Text
end
