AllCops:
  TargetRubyVersion: 3.1
  NewCops: enable
  SuggestExtensions: false
  Exclude:
    - "**/target/**/*"
    - "tmp/**/*"
    - "vendor/**/*"

Layout/LineLength:
  Max: 120

Metrics/AbcSize:
  Max: 30
  Exclude: ["test/**/*_test.rb"] # each assertion counts as a branch

Metrics/BlockLength:
  Max: 40
  Exclude: ["test/**/*_test.rb"] # a loop may define many tests

Metrics/ClassLength:
  Max: 300

Metrics/CyclomaticComplexity:
  Max: 10

Metrics/MethodLength:
  Max: 25
  CountAsOne: [array, hash, heredoc]

Metrics/ModuleLength:
  Max: 300

Metrics/ParameterLists:
  CountKeywordArgs: false

Metrics/PerceivedComplexity:
  Max: 10

Style/Documentation:
  Exclude: ["test/**/*"]

Style/StringLiterals:
  EnforcedStyle: double_quotes

Style/StringLiteralsInInterpolation:
  EnforcedStyle: double_quotes
