<?php

declare(strict_types=1);

use Illuminate\Database\Migrations\Migration;
use Illuminate\Database\Schema\Blueprint;
use Illuminate\Support\Facades\Schema;

return new class () extends Migration {
    public function up(): void
    {
        // There is no foreign key: a row must outlive its service, to say which hold to let go.
        Schema::create('roost_sales', function (Blueprint $table): void {
            $table->id();
            $table->unsignedBigInteger('service_id');
            $table->unsignedBigInteger('upgrade_id')->default(0);
            $table->unsignedBigInteger('user_id');
            $table->boolean('open')->default(true)->index();
            $table->text('reservation')->nullable();
            $table->unsignedBigInteger('due_at')->default(0);
            $table->unsignedBigInteger('retry_at')->nullable();
            $table->unsignedInteger('failures')->default(0);
            $table->string('failed_job')->nullable();
            $table->timestamps();
            $table->unique(['service_id', 'upgrade_id']);
        });
    }

    public function down(): void
    {
        Schema::dropIfExists('roost_sales');
    }
};
