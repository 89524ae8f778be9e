# frozen_string_literal: true

require_relative "../support/manual"

# The code of docs/guide.md, for the stand-in and for a real Cumo alike.
module GuideChecks
  # The frameworks' steps, cut down to replacing the weights.
  FRAMEWORKS = <<~RUBY
    module Weighted
      def weights = @weights ||= Cumo::SFloat.zeros(4)
      def update = (@weights = weights + 1) && nil
    end
    module Chainer; module Training; StandardUpdater = Class.new.include(Weighted); end; end
    module DNN; module Models; ModelTrainer = Class.new.include(Weighted).tap { _1.alias_method :train_step, :update }; end; end
  RUBY

  def test_the_code_of_the_guide
    in_child(FRAMEWORKS + TestSupport::Manual.code("guide.md") + <<~RUBY, cumo: true, features: [])
      { Chainer::Training::StandardUpdater.new => :update, DNN::Models::ModelTrainer.new => :train_step }.each do |it, step|
        replaced = it.weights
        it.send(step)
        assert_raises(CumoPool::FreedError) { replaced.to_a }
        assert_equal [1] * 4, it.weights.to_a
      end
    RUBY
  end

  def test_the_code_of_the_page_on_scopes
    in_child(TestSupport::Manual.code("scopes.md"), cumo: true, features: [])
  end
end
