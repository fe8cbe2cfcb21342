#include "graph/graph.h"

#include <doctest/doctest.h>

#include <algorithm>

#include "base/error.h"
#include "graph/patch.h"

namespace ortolan::testing {
namespace {

// y = Mul(a, a), where a = Add(x, c) and c is a constant.
struct Square {
  Graph graph;
  Edge *x = graph.inputs.emplace_back(graph.AddEdge("x")), *c = graph.AddEdge("c");
  Edge *a = graph.AddEdge("a"), *y = graph.AddEdge("y");
  Node& add = Append("Add", {x, c}, a);
  Node& mul = Append("Mul", {a, a}, y);

  Square() {
    c->SetConstant(Tensor::Scalar(1.0F));
    graph.AddOutput(y);
    graph.Verify();
  }

  Node& Append(const char* op, std::vector<Edge*> inputs, Edge* output) {
    return *graph.Insert(graph.nodes.end(), {.op = op, .label = op, .inputs = inputs, .outputs = {output}});
  }

  static bool Reads(const Node* node, size_t index, const Edge* edge) {
    return std::ranges::any_of(edge->readers(), [&](Reader each) { return each.node == node && each.index == index; });
  }
};

TEST_CASE_FIXTURE(Square, "an edge lists each of its readers") {
  CHECK((a->readers().size() == 2 && Reads(&mul, 0, a) && Reads(&mul, 1, a) && a->producer() == &add));
  CHECK((y->readers().size() == 1 && Reads(nullptr, 0, y)));

  graph.Redirect({&mul, 1}, *x);
  CHECK((a->readers().size() == 1 && Reads(&mul, 1, x) && mul.In(1) == x));
  Graph::SetInputs(add, {c, nullptr, x});
  CHECK((c->constant && Reads(&add, 0, c) && Reads(&add, 2, x)));
  graph.Verify();
}

TEST_CASE_FIXTURE(Square, "forwarding reaches nodes and outputs at once, and what is then unread can go") {
  graph.AddOutput(a);
  graph.Forward(*a, *x);
  CHECK((mul.In(0) == x && mul.In(1) == x && graph.outputs()[1] == x && a->readers().empty()));
  graph.Forward(*y, *x);
  graph.RemoveIfUnread(mul);
  graph.RemoveIfUnread(add);
  CHECK((graph.nodes.empty() && x->readers().size() == 2 && !c->constant && a->producer() == nullptr));
  graph.Verify();
}

TEST_CASE_FIXTURE(Square, "a patch's new node takes over the root's edge, so that its readers need no visit") {
  Patch patch(add, "Neg");
  patch.Replace(patch.Op("Neg", {patch.In(0)}));
  REQUIRE(patch.Apply(graph));
  CHECK((mul.In(0) == a && a->producer()->op == "Neg" && !c->constant && graph.nodes.size() == 2));
  graph.Verify();
}

TEST_CASE_FIXTURE(Square, "in tests, a patch may make only what it declares, absorbs or replaces") {
  REQUIRE(VerifiesGraphs());
  const auto apply = [&](std::string_view makes, std::string_view op) {
    Patch patch(mul, makes);
    patch.Absorb(add);
    patch.Replace(patch.Op(op, {patch.Use(x) * patch.Use(x) + patch.Use(x)}));
    return patch.Apply(graph).has_value();
  };
  CHECK_THROWS_WITH_AS(apply("Abs Sinh", "Sin"), doctest::Contains("makes Sin, but declares only"), Error);
  CHECK_THROWS_WITH_AS(Patch(mul).Scalar(1, {}), doctest::Contains("makes CastLike"), Error);
  CHECK(apply("Abs Sin", "Sin"));
}

TEST_CASE_FIXTURE(Square, "the verifier names what is wrong with a graph") {
  Graph other;
  const char* expected = "";
  SUBCASE("a node after its reader") {
    graph.MoveToEnd(add);
    expected = R"(Mul reads a value that nothing before it gives: "a")";
  }
  SUBCASE("a cycle") {
    graph.Redirect({&add, 0}, *y);
    expected = R"(Add reads a value that nothing before it gives: "y")";
  }
  SUBCASE("an output without a producer") {
    graph.Erase(mul);
    expected = R"(the graph reads a value that nothing before it gives: "y")";
  }
  SUBCASE("a constant that was freed too early") {
    c->constant = {};
    expected = R"(Add reads a value that nothing before it gives: "c")";
  }
  SUBCASE("two producers") {
    Append("Neg", {x}, a);
    expected = R"(Neg gives a value that has another source: "a")";
  }
  SUBCASE("an input from another graph") {
    graph.Redirect({&mul, 0}, *other.AddEdge("z"));
    expected = "Mul has a value of another graph";
  }
  SUBCASE("a reader in another graph") {
    other.AddOutput(x);
    expected = R"(the graph has a value with the wrong readers: "x")";
  }
  SUBCASE("a broken body") {
    const auto body = std::make_shared<Graph>();
    body->AddOutput(body->AddEdge("inner"));
    mul.bodies.push_back({"body", body});
    expected = R"(the graph reads a value that nothing before it gives: "inner")";
  }
  CHECK_THROWS_WITH_AS(graph.Verify(), doctest::Contains(expected), Error);
}

}  // namespace
}  // namespace ortolan::testing
