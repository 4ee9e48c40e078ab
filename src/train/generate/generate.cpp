#include "train/generate/generate.h"

#include <algorithm>
#include <chrono>
#include <iostream>

#include "base/error.h"
#include "base/random.h"
#include "compile/compile.h"
#include "models/imported.h"
#include "train/generate/printer.h"
#include "train/inference_job.h"
#include "train/placement.h"
#include "train/wording.h"

namespace plait {
namespace {

// A decoder reads a prompt this many tokens at a time, which bounds the activations.
constexpr std::int64_t prompt_chunk = 256;
constexpr std::size_t shown_predictions = 5;

// Returns the length of the longest.
std::int64_t check_prompts(const Prompts& prompts, const ModelFacts& facts) {
  const std::int64_t room = facts.max_length - (facts.task == Task::causal_lm ? 1 : 0);
  std::int64_t longest = 0;
  for (const auto& [ids, types, pick, number] : prompts.rows) {
    if (facts.max_length > 0 && std::ssize(ids) > room) {
      refuse("prompt {} has {} tokens, and the model has room for {}; shorten it", number + 1,
             ids.size(), room);
    }
    if (const auto [least, most] = std::ranges::minmax(ids); least < 0 || most >= facts.vocab) {
      refuse("prompt {} has a token outside the model's {} words; use the model's own tokenizer",
             number + 1, facts.vocab);
    }
    longest = std::max(longest, std::ssize(ids));
  }
  return longest;
}

bool only_predicts(const ModelFacts& facts) {
  return facts.task == Task::masked_lm || facts.task == Task::classification;
}

std::int64_t logits_in_row(const ModelFacts& facts) {
  return facts.task == Task::classification ? facts.classes : facts.vocab;
}

void warn_of_idle_flags(const GenerateOptions& options, const ModelFacts& facts) {
  if (only_predicts(facts) && !options.answer_flags.empty()) {
    warn("this model only ranks its predictions, so it has no use for {}",
         join(options.answer_flags, " or "));
  } else if (options.sampling.temperature == 0 &&
             std::ranges::count(options.answer_flags, "--seed") > 0) {
    warn("--seed has no effect on the likeliest tokens; to draw at random, add --temperature");
  }
}

Identity identity_of(const GenerateOptions& options) {
  return {{"--max-tokens", text("{}", options.max_tokens)},
          {"--temperature", text("{}", options.sampling.temperature)},
          {"--top-k", text("{}", options.sampling.top_k)},
          {"--top-p", text("{}", options.sampling.top_p)}};
}

// One rank's part. All ranks have all logits, and so choose the same tokens.
class Generator {
 public:
  Generator(const Job& job, const GenerateOptions& options, const ModelFacts& facts,
            const TokenIds& stops, Decoder& decoder, Printer* printer)
      : job_(job),
        options_(options),
        facts_(facts),
        stops_(stops),
        decoder_(decoder),
        printer_(printer) {}

  // Returns the number of new tokens.
  std::int64_t run(std::span<const Prompt> batch) {
    std::vector<float> logits = decoder_.begin(batch);
    if (only_predicts(facts_)) {
      predict(batch, logits);
      return 0;
    }

    std::vector<Answer> answers(batch.size());
    std::int64_t count = 0;
    while (true) {
      TokenIds tokens(batch.size(), Decoder::finished);
      for (std::size_t row = 0; row < batch.size(); ++row) {
        if (answers[row].is_done) continue;
        extend(answers[row], batch[row], row_of(logits, row));
        if (!answers[row].is_done) tokens[row] = answers[row].tokens.back();
        ++count;
      }
      if (printer_ != nullptr) printer_->show(batch, answers);
      if (std::ranges::all_of(answers, &Answer::is_done)) return count;
      logits = std::vector<float>();  // or two would be held at once
      logits = decoder_.advance(tokens);
    }
  }

 private:
  [[nodiscard]] std::span<const float> row_of(std::span<const float> logits,
                                              std::size_t row) const {
    return logits.subspan(row * logits_in_row(facts_), logits_in_row(facts_));
  }

  void extend(Answer& answer, const Prompt& prompt, std::span<const float> logits) const {
    // The same for a prompt in any batch and layout.
    const std::uint64_t random =
        random_word(random_word(job_.seed, prompt.number), answer.tokens.size());
    const std::int64_t token = choose_token(logits, options_.sampling, random);
    answer.is_stopped = std::ranges::count(stops_, token) > 0;
    if (!answer.is_stopped) answer.tokens.push_back(token);

    const std::int64_t length = std::ssize(answer.tokens);
    const bool is_full =
        facts_.task == Task::causal_lm && std::ssize(prompt.ids) + length == facts_.max_length;
    answer.is_done = answer.is_stopped || is_full || length == options_.max_tokens;
  }

  void predict(std::span<const Prompt> batch, std::span<const float> logits) const {
    for (std::size_t row = 0; row < batch.size() && printer_ != nullptr; ++row) {
      const std::vector<TokenOdds> odds = candidates_of(row_of(logits, row), {.temperature = 1});
      printer_->show(batch[row], std::span(odds).first(std::min(odds.size(), shown_predictions)));
    }
  }

  const Job& job_;
  const GenerateOptions& options_;
  const ModelFacts& facts_;
  const TokenIds& stops_;
  Decoder& decoder_;
  Printer* printer_;  // on rank 0
};

// The prompts decide the program's sizes, and only rank 0 reads them.
void generate_on_rank(Job job, const GenerateOptions& options, const Path& model_folder,
                      Device& device, Transport& transport) {
  Workload work{.config = read_model_config(model_folder)};
  const ModelFacts facts = model_facts(work.config);
  if (is_imported(work.config))
    refuse("Plait does not generate with imported models; use transformers");
  if (facts.image) refuse("Plait does not generate with models of images; use transformers");
  std::optional<Scribe> scribe;
  std::optional<Printer> printer;
  if (transport.rank() == 0) {
    warn_of_idle_flags(options, facts);
    printer.emplace(scribe.emplace(job, options, model_folder, facts.task), options.as_json,
                    facts.task);
  }
  const Prompts prompts =
      Prompts::from_json(transport.share(scribe ? scribe->prompts() : "").front());

  const std::int64_t longest = check_prompts(prompts, facts);
  const std::int64_t batch = std::min(job.batch, std::ssize(prompts.rows));
  const bool is_decoder = facts.task == Task::causal_lm;
  job.micro_batch = divide_up(batch, *job.dp);
  job.seq = is_decoder ? std::min(longest, prompt_chunk) : longest;
  work.rows = *job.micro_batch * *job.dp;
  work.row_bytes = *job.dp * logits_in_row(facts) * size_of(DType::fp32);  // all replicas' logits

  const std::int64_t new_tokens = is_decoder && facts.max_length > 0
                                      ? std::min(options.max_tokens, facts.max_length)
                                      : options.max_tokens;
  const FrozenModel model(
      job, model_folder, work, [&](const Graph& graph, const Strategy& strategy) {
        return compile_generation(graph, strategy, (is_decoder ? longest : 1) + new_tokens);
      });
  const std::unique_ptr<Executor> executor = model.start(device, transport, identity_of(options));
  Decoder decoder(*executor, facts, {.rows = work.rows, .chunk = *job.seq},
                  place_of(model.strategy().mesh, transport.rank()).dp);
  Generator generator(job, options, facts, prompts.stops, decoder, printer ? &*printer : nullptr);

  const auto began = std::chrono::steady_clock::now();
  std::int64_t tokens = 0;
  for (std::span rest(prompts.rows); !rest.empty();) {
    const std::size_t count = std::min<std::size_t>(batch, rest.size());
    tokens += generator.run(rest.first(count));
    rest = rest.subspan(count);
  }
  const Seconds time = std::chrono::steady_clock::now() - began;
  if (printer && tokens > 0) {
    std::cerr << text("generated {} in {:.3f} s, {:.1f} a second\n", counted(tokens, "token"),
                      time.count(), static_cast<double>(tokens) / time.count());
  }
  model.review_memory(device, transport);
}

}  // namespace

int generate(Job job, const GenerateOptions& options, const std::vector<std::string>& arguments) {
  if (options.prompts.empty() && options.prompt_files.empty())
    refuse("there is no prompt; add --prompt TEXT, or --prompts FILE");
  if (job.cp > 1 || job.sequence_parallel == true)
    refuse(
        "generation adds one token at a time, so lengths cannot be split; use --tp or --pp alone");
  job.data.clear();
  const Path model_folder = prepare_inference(job);
  return launch(launch_options(job, arguments), [&](Device& device, Transport& transport) {
    generate_on_rank(job, options, model_folder, device, transport);
  });
}

}  // namespace plait
