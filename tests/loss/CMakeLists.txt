softlight_test(loss_tests
  SOURCES
    cases.cpp
    executor.cpp
    extremes_test.cpp
    few_classes_test.cpp
    huge_test.cpp
    limits_test.cpp
    loss_case.cpp
    loss_reference.cpp
    loss_trial.cpp
    losses_test.cpp
    many_picks_test.cpp
    random_loss.cpp
    refusal_test.cpp
    shards.cpp
    shards_test.cpp
  LIBRARIES softlight_test_support)
