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

    # Valid UTF-8 with no control characters, whatever the encoding of a file name or a label.
    # With +lines+, it keeps its line breaks.
    def printable(text, lines: false)
      utf8 = text.dup.force_encoding(Encoding::UTF_8)
      utf8 = text.encode(Encoding::UTF_8, invalid: :replace, undef: :replace).scrub unless utf8.valid_encoding?
      utf8.gsub(lines ? /[[:cntrl:]&&[^\n]]/ : /[[:cntrl:]]/, " ")
    end

    # The command line of this process.
    def command = [Process.argv0, *(ARGV if Ractor.current == Ractor.main)].map { printable(_1) }.join(" ")

    # Nil if it has been removed.
    def working_folder
      File.realpath(".")
    rescue SystemCallError
      nil
    end

    # Printable, and without the working folder if it lies inside it.
    def relative(path)
      folder = working_folder
      printable(path).delete_prefix(folder ? printable(File.join(folder, "")) : "")
    end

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
